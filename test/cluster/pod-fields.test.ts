import { readFile } from 'node:fs/promises';
import { expect, test } from 'vitest';
import type { KnownType } from '../../src/kube/document/unknown-fields.js';
import { POD_SPEC } from '../../src/node/verdict/pod-fields.js';
import type { Json } from '../support/fake/objects.js';
import { program } from '../support/real/programs.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { ALL_VERSIONS } from '../support/real/versions.js';

const NEWEST = ALL_VERSIONS.at(-1);

test("every pod field in the newest release's OpenAPI is classified", async () => {
  const cluster = await sharedCluster(NEWEST);
  const { schemas } = (await cluster.request<Json>('GET', '/openapi/v3/api/v1')).components;
  const resolve = (schema) => {
    const inner = schema.items ?? schema.allOf?.[0];
    return inner ? resolve(inner) : (schemas[schema.$ref?.split('/').at(-1)] ?? schema);
  };
  const [seen, unclassified] = [[], []];
  const walk = (type: KnownType, schema, path: string) => {
    for (const [name, property] of Object.entries(resolve(schema).properties)) {
      const owner = [type, type.inlined?.[1]].find((one) => one?.numbers.has(name));
      (owner ? seen : unclassified).push(`${path}.${name}`);
      if (owner?.inside[name]) walk(owner.inside[name], property, `${path}.${name}`);
    }
  };
  walk(POD_SPEC, schemas['io.k8s.api.core.v1.PodSpec'], 'spec');
  expect(unclassified, 'see src/node/verdict/pod-fields.ts').toEqual([]);
  expect(seen).toContain('spec.volumes.projected.sources.clusterTrustBundle.signerName');
});

test("their numbers are those of the newest release's protobuf", async () => {
  const text = (await readFile(await program('core.proto', NEWEST), 'utf8')).replace(/\/\/.*/g, '');
  const fieldsOf = (message: string) => {
    const [body] = new RegExp(`message ${message} {[^}]*`).exec(text);
    return Array.from(body.matchAll(/(\S+) (\w+) = (\d+);/g), ([, type, name, number]) => ({
      type,
      name,
      number: +number,
    }));
  };
  const walk = (known: KnownType, message: string) => {
    const fields = fieldsOf(message);
    const own = fields.filter(({ number }) => number !== known.inlined?.[0]);
    expect(known.numbers, message).toEqual(new Map(own.map(({ name, number }) => [name, number])));
    for (const { type, name, number } of fields) {
      const inner = number === known.inlined?.[0] ? known.inlined[1] : known.inside[name];
      if (inner) walk(inner, type);
    }
  };
  walk(POD_SPEC, 'PodSpec');
});
