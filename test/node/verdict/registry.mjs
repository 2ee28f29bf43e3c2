// registry.mjs LAYER: an image registry on 127.0.0.1:5000. Every repository holds busybox under an id of its own, and
// those under private/ take only a password that begins with "good".
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';

const DOCKER = 'application/vnd.docker';
const blobs = new Map();

function store(mediaType, content) {
  const body = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
  const digest = `sha256:${createHash('sha256').update(body).digest('hex')}`;
  blobs.set(digest, { mediaType, body });
  return { mediaType, digest, size: body.length };
}

const layer = store(`${DOCKER}.image.rootfs.diff.tar`, readFileSync(process.argv[2]));

function manifestOf(repository) {
  const mediaType = `${DOCKER}.distribution.manifest.v2+json`;
  const config = store(`${DOCKER}.container.image.v1+json`, {
    ...{ architecture: process.arch === 'x64' ? 'amd64' : process.arch, os: 'linux' },
    config: { Env: ['PATH=/bin'], Labels: { repository } },
    rootfs: { type: 'layers', diff_ids: [layer.digest] },
  });
  return store(mediaType, { schemaVersion: 2, mediaType, config, layers: [layer] }).digest;
}

createServer((request, response) => {
  const [, repository = '', reference = ''] = /^\/v2\/(.+)\/(?:manifests|blobs)\/([^?]+)/.exec(request.url) ?? [];
  const login = Buffer.from(request.headers.authorization?.replace('Basic ', '') ?? '', 'base64').toString();
  if (repository.startsWith('private/') && !login.includes(':good')) {
    response.writeHead(401, { 'www-authenticate': 'Basic realm="lab"' }).end();
    return;
  }
  const digest = reference.startsWith('sha256:') ? reference : manifestOf(repository);
  const { mediaType, body } = blobs.get(digest);
  response.writeHead(200, {
    'content-type': mediaType,
    'content-length': body.length,
    'docker-content-digest': digest,
  });
  response.end(body);
}).listen(5000, '127.0.0.1', () => console.log('listening'));
