// Preloaded into the hub. A feed that nobody uses then stops within a second, and not within ten minutes.
const real = setInterval;
globalThis.setInterval = (callback, ms, ...rest) => real(callback, ms === 5 * 60_000 ? 500 : ms, ...rest);
