/** Fetches or builds the programs of CI's tiers, and prints the path of Node 24. */
import setUpLabs from '../lab/global-setup.js';
import { getClusterPrograms } from './global-setup.js';
import { program } from './programs.js';
import { promtool } from './promtool.js';

// Together, so that downloads overlap with builds.
const [node] = await Promise.all([program('node'), promtool(), getClusterPrograms(), setUpLabs()]);
console.log(node);
