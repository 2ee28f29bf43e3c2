import { isDeepStrictEqual } from 'node:util';
import { Projection } from '../cache/store/projection.js';
import type { View } from '../cache/store/view.js';
import type { LocalMembers } from '../filters/filter.js';
import { type Member, membersOf, type SelectablePod, selectablePod } from '../filters/service-members.js';
import { objectKey } from '../kube/scope.js';
import type { CachedObject } from '../node/need.js';

/** Works out from the disk which of this node's pods each Service selects. One exists only during an outage. */
export class MemberSource {
  current: LocalMembers | undefined;
  readonly #pods: Projection<SelectablePod>;
  #services: Projection<Member[]> | undefined;
  #selectable: SelectablePod[] | undefined;
  #zone: string | undefined;

  /** @param services In protobuf. */
  constructor(
    readonly pods: View,
    private readonly services: View,
    private readonly revived: () => CachedObject[],
    zone: Promise<string | undefined>,
    private readonly onChange: () => void,
  ) {
    const { encoding } = pods.key.representation;
    this.#pods = new Projection(
      pods,
      (item) => selectablePod(encoding, item),
      () => this.podsChanged(),
    );
    void zone.then((found) => {
      this.#zone = found;
      this.#publish();
    });
  }

  close(): void {
    this.#pods.close();
    this.#services?.close();
  }

  /** Only the Services that select a pod are kept in memory, so a change of labels means reading them all again. */
  podsChanged(): void {
    const revived = this.revived().flatMap(({ encoding, item }) => selectablePod(encoding, item) ?? []);
    const selectable = [
      ...new Map([...(this.#pods.values ?? []), ...revived.map((pod) => [objectKey(pod), pod] as const)]).values(),
    ];
    if (isDeepStrictEqual(selectable, this.#selectable)) return;
    this.#selectable = selectable;
    this.#services?.close();
    this.#services = new Projection(
      this.services,
      (item) => membersOf(item, selectable),
      () => this.#publish(),
    );
  }

  #publish(): void {
    const members = this.#services?.values;
    if (!members) return;
    this.current = { byService: new Map(members), zone: this.#zone };
    this.onChange();
  }
}
