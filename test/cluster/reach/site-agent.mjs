// Runs in a site's namespaces, and hands the sockets that it makes there to the test. It ends with the test's process.
import { connect, createServer } from 'node:net';

process.on('message', ({ id, verb, host, port }) => {
  const made = verb === 'listen' ? createServer().listen(port, host) : connect(port, host);
  made.once('error', ({ message }) => process.send({ id, error: message }));
  made.once(verb === 'listen' ? 'listening' : 'connect', () =>
    process.send({ id }, made, () => verb === 'listen' && made.close()),
  );
});
process.send({ id: 'ready' });
