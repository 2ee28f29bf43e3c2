import { spawn } from 'node:child_process';
import { parseDocument } from 'yaml';
import type { ClientCertificate, Credential } from './credential.js';
import { clientCertificateOf } from './credential-loader.js';
import type { ExecConfig } from './exec-config.js';
import { codeOf, reasonOf } from './files.js';
import { isToken } from './kubeconfig.js';
import { isFields } from './kubeconfig-fields.js';
import { keyPairIn } from './pem.js';

// This allows for several calls to an identity provider over a slow link.
const TIMEOUT_MS = 60_000;
const MAX_OUTPUT_BYTES = 1024 * 1024;
const MAX_STDERR_CHARS = 1024;

/** What a plugin gave. */
export interface Issued {
  readonly token: string | undefined;
  readonly certificate: ClientCertificate | undefined;
  /** Infinity if the plugin did not say. */
  readonly expiresAtMs: number;
}

/** The message never quotes the plugin, because any process on the node can read it in the hub's status. */
export class PluginError extends Error {
  constructor(
    message: string,
    /** The end of it, for the log, without the words that are long enough to be secrets. */
    readonly stderr = '',
  ) {
    super(message);
  }
}

/** Runs the plugin once, as client-go does when it has no terminal. */
export async function runPlugin(exec: ExecConfig, cluster: Credential): Promise<Issued> {
  const spec = { interactive: false, cluster: exec.clusterInfo && clusterSpec(exec, cluster) };
  const info = JSON.stringify({ kind: 'ExecCredential', apiVersion: exec.apiVersion, spec });
  return readExecCredential(await outputOf(exec, info), exec.apiVersion);
}

function clusterSpec({ clusterInfo }: ExecConfig, { tlsServerName, proxyUrl, ca, systemCa }: Credential): object {
  return {
    ...clusterInfo,
    'tls-server-name': tlsServerName,
    'proxy-url': proxyUrl,
    'certificate-authority-data': systemCa ? undefined : Buffer.from(ca).toString('base64'),
  };
}

function outputOf({ command, args, env, installHint }: ExecConfig, info: string): Promise<string> {
  return new Promise((resolve, reject) => {
    // In a process group of its own, so that a script's children can be ended with it.
    const child = spawn(command, args, {
      env: { ...process.env, ...env, KUBERNETES_EXEC_INFO: info },
      stdio: ['ignore', 'pipe', 'pipe'],
      detached: true,
    });
    const output: Buffer[] = [];
    let bytes = 0;
    let stderr = '';
    const kill = (): void => {
      try {
        if (child.pid !== undefined) process.kill(-child.pid, 'SIGKILL');
      } catch {
        // It has ended by itself.
      }
    };
    const finish = (failure?: string): void => {
      clearTimeout(timer);
      process.off('exit', kill);
      if (failure === undefined) resolve(Buffer.concat(output).toString());
      else
        reject(
          new PluginError(
            failure,
            stderr
              .replace(/[\w+=-]{20,}/g, '...')
              .slice(-MAX_STDERR_CHARS)
              .trim(),
          ),
        );
    };
    // This does not wait for the pipes to close, since a process that has left the group may hold them.
    const abandon = (failure: string): void => {
      kill();
      child.stdout.destroy();
      child.stderr.destroy();
      finish(failure);
    };
    const timer = setTimeout(() => abandon(`gave no answer in ${TIMEOUT_MS / 1000} s`), TIMEOUT_MS);
    process.once('exit', kill);
    child.on('error', (error) => {
      const hint = codeOf(error) === 'ENOENT' && installHint ? `; ${installHint.replace(/\s+/g, ' ').trim()}` : '';
      finish(`cannot be started (${reasonOf(error)})${hint}`);
    });
    child.on('close', (code, signal) => {
      if (code === 0) finish();
      else finish(`${signal ? `was ended by ${signal}` : `exited with code ${code}`}; the hub's log has its stderr`);
    });
    // A hub that is out of file descriptors gets a child with no pipes, and then its error.
    child.stdout?.on('data', (chunk: Buffer) => {
      bytes += chunk.length;
      if (bytes > MAX_OUTPUT_BYTES) abandon(`printed more than ${MAX_OUTPUT_BYTES / 2 ** 20} MiB`);
      else output.push(chunk);
    });
    child.stderr?.setEncoding('utf8').on('data', (chunk: string) => {
      stderr = (stderr + chunk).slice(-16 * MAX_STDERR_CHARS);
    });
  });
}

function readExecCredential(output: string, apiVersion: string): Issued {
  // client-go takes YAML as well as JSON. The parser's messages would quote the credential.
  const document = parseDocument(output, { uniqueKeys: false, logLevel: 'silent' });
  const answer: unknown = document.errors.length === 0 ? document.toJS() : undefined;
  if (!isFields(answer) || (answer.kind ?? 'ExecCredential') !== 'ExecCredential' || !isFields(answer.status)) {
    throw new PluginError('did not print an ExecCredential with a status');
  }
  if (answer.apiVersion !== apiVersion) {
    throw new PluginError(`did not answer in ${apiVersion}; set exec's apiVersion to the one that it prints`);
  }
  const { status } = answer;
  const field = (name: string): string | undefined => {
    const value = status[name] ?? '';
    if (typeof value !== 'string') throw new PluginError(`printed a ${name} that is not a string`);
    return value.trim() || undefined;
  };
  const [token, cert, key] = [field('token'), field('clientCertificateData'), field('clientKeyData')];
  if (!token && !cert && !key) throw new PluginError('printed neither a token nor a certificate');
  if (token && !isToken(token)) throw new PluginError('printed a token that is not one word of ASCII');
  const pair = cert || key ? keyPairIn(cert ?? '', key ?? '') : undefined;
  if (pair && 'fault' in pair) throw new PluginError(`printed a certificate that is not usable: ${pair.fault}`);
  const expiry = field('expirationTimestamp');
  const expiresAtMs = expiry === undefined ? Number.POSITIVE_INFINITY : Date.parse(expiry);
  if (expiry !== undefined && (Number.isNaN(expiresAtMs) || !/^\d{4}-\d\d-\d\dT.*(Z|[+-]\d\d:\d\d)$/.test(expiry))) {
    throw new PluginError('printed an expirationTimestamp that is not in RFC 3339');
  }
  return { token, certificate: pair && clientCertificateOf(pair), expiresAtMs };
}
