import { checkDepth } from '../limits.js';
import { expected } from './scan.js';

/**
 * Finds where an object ends, across chunks. This loop sees every byte of every list and watch, so it looks at strings
 * and brackets only, and spells bytes as literals. Whoever uses the object checks the rest of the grammar.
 */
export class ObjectScanner {
  /** Whether the object has space outside its strings, as the API server's replies to curl and browsers do. */
  spaced = false;
  private readonly closers: number[] = [];
  private inString = false;
  private escaped = false;

  /** `wrappers` are levels, such as an event's own, that do not count towards the depth of the object inside. */
  constructor(private readonly wrappers = 0) {}

  get open(): boolean {
    return this.closers.length > 0;
  }

  /** Starts at a `{`, or carries on from the last chunk. Returns the offset after the closing `}`, or -1. */
  scan(chunk: Buffer, from: number): number {
    const { closers } = this;
    const length = chunk.length;
    if (closers.length === 0) {
      if (chunk[from] !== 0x7b) throw expected('an object');
      this.spaced = false;
    }
    let at = this.escaped ? from + 1 : from;
    let inString = this.inString;
    while (at < length) {
      if (inString) {
        while (at < length) {
          const byte = chunk[at++];
          if (byte === 0x22) {
            inString = false;
            break;
          }
          if (byte === 0x5c) at++;
        }
        continue;
      }
      const byte = chunk[at++] ?? 0;
      if (byte === 0x22) inString = true;
      else if (byte === 0x7b || byte === 0x5b) checkDepth(closers.push(byte === 0x7b ? 0x7d : 0x5d) - this.wrappers);
      else if (byte === 0x7d || byte === 0x5d) {
        if (closers.pop() !== byte) throw expected('brackets that match');
        if (closers.length === 0) {
          this.inString = false;
          this.escaped = false;
          return at;
        }
      } else if (byte <= 0x20) this.spaced = true;
    }
    this.inString = inString;
    this.escaped = at > length;
    return -1;
  }
}
