import fc from 'fast-check';
import { expect, test } from 'vitest';
import { applyPatch, joinPatches, patchBetween } from '../../../src/kube/json/merge-patch.js';
import { mergePatch } from '../../support/fake/objects.js';

const bytes = (value) => Buffer.from(JSON.stringify(value));
const parsed = (buffer) => JSON.parse(buffer.toString());
const objects = (leaf) =>
  fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 3 }, leaf, tie('object')),
    object: fc.dictionary(fc.constantFrom('a', 'b', 'é"'), tie('value'), { noNullPrototype: true }),
  })).object;
const leaf = fc.oneof(fc.integer({ min: 0, max: 2 }), fc.constant([{ a: null }]), fc.constant('}'));
const [target, patch] = [objects(leaf), objects(fc.option(leaf, { freq: 3 }))];
const seeded = { seed: 7386, numRuns: 300 };

test('two patches joined do what they do in turn', () => {
  const property = fc.property(target, patch, patch, (object, first, second) => {
    const joined = joinPatches(bytes(object), bytes(first), bytes(second));
    expect(parsed(applyPatch(bytes(object), joined))).toEqual(mergePatch(mergePatch(object, first), second));
  });
  fc.assert(property, seeded);
});

test('the patch between two objects turns one into the other', () => {
  const property = fc.property(target, target, (before, after) => {
    expect(mergePatch(before, parsed(patchBetween(bytes(before), bytes(after))))).toEqual(after);
  });
  fc.assert(property, seeded);
});

test('keeps numbers that JavaScript cannot hold', () => {
  const patched = applyPatch(Buffer.from('{"a":9007199254740993}'), Buffer.from('{"b":1.10}'));
  expect(patched.toString()).toBe('{"a":9007199254740993,"b":1.10}');
});
