import type { Row } from '../stage.js';
import { busy } from './busy.js';
import { disk } from './disk.js';
import { get } from './get.js';
import { greedy } from './greedy.js';
import { filtered, list } from './list.js';
import { memory } from './memory.js';
import { node } from './node.js';
import { offline } from './offline.js';
import { pods } from './pods.js';
import { resume } from './resume.js';
import { scale } from './scale.js';
import { share } from './share.js';
import { slowLink } from './slow-link.js';
import { start } from './start.js';
import { watch } from './watch.js';

/** In running order. `scale` and `busy` are late because they leave the API server with a large heap. */
export const ROWS: Record<string, Row> = {
  list,
  filtered,
  offline,
  get,
  watch,
  share,
  resume,
  slow: slowLink,
  disk,
  memory,
  start,
  greedy,
  pods,
  scale,
  busy,
  node,
};

/** They take long and need root, so they run only when `--only` names them. */
export const ON_REQUEST = ['node'];
