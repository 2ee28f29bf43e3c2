/** A body that fitted, or else the same body still to be read. */
export type Gathered = Buffer | AsyncIterable<Buffer>;

/**
 * Reads a body whole if it is small enough, and loses none of it if it is not.
 * @param makeRoom Is told of each part that is kept, and may hold back the next.
 */
export async function gather(
  body: AsyncIterable<Buffer>,
  limitBytes: number,
  makeRoom?: (bytes: number) => Promise<void> | undefined,
): Promise<Gathered> {
  const chunks = body[Symbol.asyncIterator]();
  const parts: Buffer[] = [];
  for (let bytes = 0; bytes <= limitBytes; ) {
    const next = await chunks.next();
    if (next.done) return parts.length === 1 && parts[0] ? parts[0] : Buffer.concat(parts, bytes);
    parts.push(next.value);
    bytes += next.value.length;
    await makeRoom?.(next.value.length);
  }
  return (async function* () {
    yield* parts.splice(0);
    yield* { [Symbol.asyncIterator]: () => chunks };
  })();
}
