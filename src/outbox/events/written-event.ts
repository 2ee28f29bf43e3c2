import { randomBytes } from 'node:crypto';
import { shortId } from '../../base/short-id.js';
import type { Encoding } from '../../kube/codec.js';
import { codecs } from '../../kube/codecs.js';
import { asJson } from '../../kube/document/as-json.js';
import { Document } from '../../kube/document/document.js';
import { membersOf } from '../../kube/json/merge-patch.js';
import type { CoreEvent } from './event.js';
import { EVENT_APIS, type EventGroup, type EventSchema } from './schema.js';

const MAX_COUNT = 2 ** 31 - 1;
const RFC_3339 = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$/;

/** An Event in the bytes in which it was written. Only its name, count and latest time are ever changed. */
export class WrittenEvent {
  readonly #fields: Document<EventSchema>;

  constructor(
    readonly group: EventGroup,
    readonly encoding: Encoding,
    readonly item: Buffer,
  ) {
    this.#fields = new Document(EVENT_APIS[group].schema, encoding, item);
  }

  /** The body of a create in this namespace. Throws if it is malformed. */
  static read(group: EventGroup, encoding: Encoding, body: Buffer, namespace: string): WrittenEvent {
    // The codec only finds where JSON's members end.
    if (encoding === 'json') JSON.parse(body.toString());
    const { type, item } = codecs[encoding].unwrap(body);
    const { apiVersion } = EVENT_APIS[group];
    if ((type.kind || 'Event') !== 'Event' || (type.apiVersion || apiVersion) !== apiVersion) {
      throw new Error(`it is not an Event of ${apiVersion}`);
    }
    const event = new WrittenEvent(group, encoding, item);
    const { metadata = {} } = event.#json() as { metadata?: Record<string, string> };
    event.#checkTimes();
    if ((metadata.namespace ?? namespace) !== namespace) throw new Error('its namespace is not the one in the URL');
    if (metadata.resourceVersion) throw new Error('a new object may not have a resourceVersion');
    // With a name from the start, an Event that has to be sent twice is stored once.
    const name = metadata.name ?? (metadata.generateName && metadata.generateName + randomBytes(5).toString('hex'));
    if (!name) throw new Error('it has no name');
    return event.#as(event.#fields.update('metadata', (meta) => meta.with({ name, namespace })));
  }

  get name(): string {
    return this.#fields.get('metadata').get('name');
  }

  get namespace(): string {
    return this.#fields.get('metadata').get('namespace');
  }

  /** How often it has happened. */
  get count(): number {
    return Math.max(1, this.#fields.get('series').get('count') || this.#fields.get('count'));
  }

  /** As a request or a reply carries it. */
  get body(): Buffer {
    const type = { apiVersion: EVENT_APIS[this.group].apiVersion, kind: 'Event' };
    return codecs[this.encoding].wrap({ type, item: this.item });
  }

  /** Equal for two Events of which one repeats the other, as client-go's recorders judge it. */
  get likeness(): string {
    const timeless = this.#fields
      .update('metadata', (meta) => meta.with({ name: undefined }))
      .with({ firstTimestamp: undefined, lastTimestamp: undefined, eventTime: undefined })
      .with({ count: undefined, series: undefined });
    const compared = this.#isSeries
      ? timeless
      : timeless.update('involvedObject', (object) => object.with({ resourceVersion: undefined }));
    return shortId(this.group, this.#isSeries, compared.bytes.toString('base64'));
  }

  /** The merge patch that brings an earlier copy of it up to date. */
  get repeatPatch(): Buffer {
    const json = this.#json();
    return Buffer.from(
      JSON.stringify(Object.fromEntries(EVENT_APIS[this.group].repeats.map((key) => [key, json[key]]))),
    );
  }

  asCoreEvent(): CoreEvent {
    return { apiVersion: 'v1', kind: 'Event', involvedObject: {}, ...this.#json() } as CoreEvent;
  }

  /** This Event, having happened `count` times, of which the last is the last of `later`. */
  repeatedBy(later: WrittenEvent, count: number): WrittenEvent {
    const [fields, total] = [later.#fields, Math.min(count, MAX_COUNT)];
    if (!this.#isSeries) {
      const lastTimestamp = fields.get('lastTimestamp') || this.#fields.get('lastTimestamp');
      return this.#as(this.#fields.with({ count: total, lastTimestamp }));
    }
    const lastObservedTime = fields.get('series').get('lastObservedTime') || fields.get('eventTime');
    return this.#as(this.#fields.update('series', (series) => series.with({ count: total, lastObservedTime })));
  }

  /** Undefined unless the patch only counts a repeat. Throws if it is malformed. */
  patched(patch: Buffer): WrittenEvent | undefined {
    const { schema, repeats } = EVENT_APIS[this.group];
    JSON.parse(patch.toString());
    const isRepeat = (key: string): boolean => repeats.some((one) => one === key);
    const given = new Document(schema, 'json', patch);
    const counts = given.has('count') || given.get('series').has('count');
    if (!counts || ![...membersOf(patch).keys()].every(isRepeat)) return undefined;
    const { series, ...plain } = asJson(given);
    const changed = this.#fields.with(plain);
    const event = this.#as(series ? changed.update('series', (held) => held.with(series)) : changed);
    event.#checkTimes();
    return event;
  }

  /** One time that Go cannot read would keep `kubectl describe` on site from showing any Event of that object. */
  #checkTimes(): void {
    const { firstTimestamp, lastTimestamp, eventTime, series } = this.asCoreEvent();
    const isBad = (time = ''): boolean => time !== '' && (!RFC_3339.test(time) || Number.isNaN(Date.parse(time)));
    if ([firstTimestamp, lastTimestamp, eventTime, series?.lastObservedTime].some(isBad))
      throw new Error('a time must be written as in RFC 3339');
  }

  /** tools/events counts in `series`, and tools/record in `count`. */
  get #isSeries(): boolean {
    return this.#fields.get('eventTime') !== '';
  }

  #json(): Record<string, unknown> {
    return asJson(this.#fields);
  }

  #as({ bytes }: Document<EventSchema>): WrittenEvent {
    return new WrittenEvent(this.group, this.encoding, bytes);
  }
}
