// Preloaded into the hub: its clock starts at CLOCK_START. OpenSSL keeps the true time.
const offsetMs = Date.parse(process.env.CLOCK_START) - Date.now();
const { now } = Date;
Date.now = () => now() + offsetMs;
globalThis.Date = new Proxy(Date, {
  construct: (target, given, newTarget) => Reflect.construct(target, given.length ? given : [Date.now()], newTarget),
});
