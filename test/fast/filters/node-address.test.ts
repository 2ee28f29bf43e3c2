import { it } from 'vitest';
import { expectFiltered, target } from './harness.js';

const at = (ip) => [
  { type: 'InternalIP', address: ip },
  { type: 'Hostname', address: 'edge-1' },
];
const node = (name, ip) => ({
  metadata: { name },
  status: { addresses: at(ip).map((each) => ({ ...each, future: 'kept' })), future: 'kept' },
  future: 'kept',
});
const check = (before, after) =>
  expectFiltered(target('anything', 'nodes'), { nodeAddresses: at('192.0.2.9') }, 'Node', before, after);

it("gives any client this node's reported addresses", () => {
  check(node('edge-1', '192.0.2.5'), node('edge-1', '192.0.2.9'));
});
it('leaves other Nodes alone, and one that is already right', () => {
  check(node('edge-2', '192.0.2.5'), 'untouched');
  check(node('edge-1', '192.0.2.9'), 'untouched');
});
