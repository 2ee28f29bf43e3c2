/** Fetches every real program ahead of the tiers, and prints the path of Node 24. */
import { fetchAll, program } from './programs.js';
import { promtool } from './promtool.js';

await Promise.all([fetchAll(), promtool()]);
console.log(await program('node'));
