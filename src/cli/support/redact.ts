const SECRETS: readonly RegExp[] = [
  /-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?(?:-----END [A-Z0-9 ]*-----|$)/gs,
  // A service account's token, and a bootstrap token.
  /\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*/g,
  /\b[a-z0-9]{6}\.[a-z0-9]{16}\b/g,
  /(?<=\bBearer )[\w.~+/=-]{8,}/g,
  // The user and password in a URL.
  /(?<=:\/\/)[^\s/"]+(?=@)/g,
];

/** The hub logs no secret of its own. This is for text that came from elsewhere, such as an error that it quotes. */
export const redact = (text: string): string =>
  SECRETS.reduce((rest, secret) => rest.replace(secret, 'REDACTED'), text);

/** The unit may hold a credential for an exec plugin, in any variable but the hub's own. No flag takes a secret. */
export const settingsText = (variables: Readonly<Record<string, string>>): string =>
  Object.entries(variables)
    .map(([name, value]) => `${name}=${name.startsWith('HOLDFAST_') ? value : 'REDACTED'}\n`)
    .join('');

/** Leaves out the lines that quote a command which root typed on site, or what an exec plugin printed. */
export const withoutQuotes = (journal: string): string =>
  journal.replace(/^.*(?:root used the node on site|\bstderr\b).*\n?/gm, '');
