import { runScenarios } from '../scenarios/suite.js';
import { NODE_NAME } from '../support/fake/objects.js';
import type { PolicyRule } from '../support/real/cluster-client.js';
import { startRig } from '../support/rig.js';

const covers = (granted: string[], asked = '') => granted.includes('*') || granted.includes(asked);

runScenarios(async () => {
  // Patient, so that a busy machine is not taken for a dead link.
  const args = ['--log-level=debug', '--min-probe-timeout=20s', '--read-timeout=60s'];
  // Versions are past the largest integer that a JavaScript number holds.
  const rig = await startRig({ args, api: { startVersion: 10n ** 17n } });
  const { api } = rig;
  const grants = new Map<string, PolicyRule[]>();
  const usual = api.auth.authorize;
  api.auth.authorize = (user, asked) => {
    const { group, resource, verb } = asked;
    const limited = user.groups.includes('system:serviceaccounts') && resource && !resource.startsWith('selfsubject');
    if (!limited) return usual(user, asked);
    const rules = grants.get(user.username) ?? [];
    return rules.some(
      (rule) => covers(rule.apiGroups, group) && covers(rule.resources, resource) && covers(rule.verbs, verb),
    );
  };
  return {
    ...rig,
    nodeName: NODE_NAME,
    admin: rig.client({ url: api.url, ca: api.ca.cert, token: api.auth.addToken('admin') }),
    grant: async (user, rules) => void grants.set(user, rules),
  };
});
