// The greedy pod, in a process of its own, so that its work does not delay the client that is being timed.
import { once } from 'node:events';
import { setPriority } from 'node:os';
import { Client } from '../test/support/client.js';
import { beGreedy } from '../test/support/greedy-pod.js';

// On a node, a pod does not take the processor from kubelet either.
setPriority(19);
process.send?.('ready');
const [{ options, food, appetite }] = await once(process, 'message');
const stop = new AbortController();
process.once('message', () => stop.abort()).once('disconnect', () => process.exit());
const { replies, bytes } = await beGreedy(new Client(options), food, appetite, stop.signal);
process.send?.({ replies, bytes });
