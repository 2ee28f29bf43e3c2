import { expect, onTestFinished, test, vi } from 'vitest';
import { onceOnDisk } from '../../../src/proxy/backends/outbox.js';
import { Router } from '../../../src/proxy/router.js';

test('an offline write that the disk does not take in time has that as its reason', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const router = new Router({
    live: [{ name: 'api-server', answer: async () => ({ declined: 'link-down', detail: 'no route' }) }],
    fallback: [{ name: 'outbox', answer: () => onceOnDisk(new Promise(() => {})) }],
  } as never);
  const exchange = { request: { verb: 'create', method: 'POST' }, declines: [] };
  const routing = router.route(exchange as never, { signal: new AbortController().signal } as never);
  const [error] = await Promise.all([routing.catch((refusal) => refusal), vi.runAllTimersAsync()]);
  // The log, the metrics and `holdfast outages` take their reason from here.
  expect(exchange.declines.map(({ reason }) => reason)).toEqual(['link-down', 'disk-timeout']);
  expect(error.message).toContain('the write may or may not be made (disk-timeout)');
});
