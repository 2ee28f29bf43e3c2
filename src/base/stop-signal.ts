/** Stops, and then exits whatever is still open. A second signal does not cut that short. */
export function exitOnSignal(stop: () => unknown): void {
  void new Promise((signalled) => process.on('SIGTERM', signalled).on('SIGINT', signalled))
    .then(stop)
    .then(() => process.exit(0));
}
