import { runScenarios } from '../scenarios/suite.js';
import { startEdge } from '../support/real/edge.js';
import { sharedCluster } from '../support/real/shared-cluster.js';
import { VERSIONS } from '../support/real/versions.js';

// The fake API server imitates the newest version.
runScenarios(async () => {
  const cluster = await sharedCluster(VERSIONS.at(-1));
  const edge = await startEdge(cluster, { args: ['--log-level=debug'] });
  return {
    ...edge,
    nodeName: edge.name,
    admin: edge.direct(edge.client(cluster.admin)),
    grant: (user, rules) => cluster.grant(user, rules),
  };
});
