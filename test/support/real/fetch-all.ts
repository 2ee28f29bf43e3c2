/** Gets the programs that no tier's global setup does, and prints the path of Node 24. */
import { program } from './programs.js';
import { promtool } from './promtool.js';

await Promise.all([program('prometheus'), promtool()]);
console.log(await program('node'));
