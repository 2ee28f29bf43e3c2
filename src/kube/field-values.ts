import type { Encoding } from './codec.js';
import { Document } from './document/document.js';
import { message, string } from './document/fields.js';

type FieldReader = (encoding: Encoding, item: Buffer) => string;

const SERVICE = { spec: message(2, { clusterIP: string(3), type: string(4) }) };
const POD = { spec: message(2, { nodeName: string(10) }), status: message(3, { phase: string(1) }) };

const READERS = new Map<string, FieldReader>([
  ['services spec.clusterIP', (encoding, item) => new Document(SERVICE, encoding, item).get('spec').get('clusterIP')],
  ['services spec.type', (encoding, item) => new Document(SERVICE, encoding, item).get('spec').get('type')],
  ['pods spec.nodeName', (encoding, item) => new Document(POD, encoding, item).get('spec').get('nodeName')],
  ['pods status.phase', (encoding, item) => new Document(POD, encoding, item).get('status').get('phase')],
]);

/** Reads the value that the API server compares a field selector with; undefined for a field not known here. */
export function fieldReader(group: string, resource: string, field: string): FieldReader | undefined {
  return group === '' ? READERS.get(`${resource} ${field}`) : undefined;
}
