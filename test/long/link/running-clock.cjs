// Preloaded into the hub. Its performance.now() counts timer ticks, so it stands still while the process is paused or
// starved of CPU. The durations in its log then show how long the hub chose to wait, however busy the machine is.
const TICK_MS = 20;
let nowMs = 0;
setInterval(() => (nowMs += TICK_MS), TICK_MS).unref();
performance.now = () => nowMs;
