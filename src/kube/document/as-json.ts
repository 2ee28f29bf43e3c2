import { Document, type Schema } from './document.js';

/**
 * The fields of its schema as Go would write them in JSON. The schema may hold no map, and no list but of messages.
 * @param alwaysWritten The fields that are written even when they are zero.
 */
export function asJson(document: Document<Schema>, alwaysWritten: readonly string[] = []): Record<string, unknown> {
  const json: Record<string, unknown> = {};
  for (const name of document.names) {
    const value = document.get(name);
    if (value instanceof Document) {
      if (document.has(name)) json[name] = asJson(value, alwaysWritten);
    } else if (Array.isArray(value)) {
      if (value.length > 0) json[name] = value.map((one) => asJson(one, alwaysWritten));
    } else if (value || alwaysWritten.includes(name)) json[name] = value;
  }
  return json;
}
