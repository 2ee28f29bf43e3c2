// undici's index loads fetch, WebSocket and its mocks, which the hub has no use for and no memory to spare on.
declare module 'undici/lib/dispatcher/client.js' {
  export { Client as default } from 'undici';
}

// undici has no public way to its HTTP/2 session. Its version is pinned, and the link tests depend on this.
declare module 'undici/lib/core/symbols.js' {
  const symbols: { readonly kHTTP2Session: symbol };
  export default symbols;
}
