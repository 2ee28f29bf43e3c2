/** A mistake that the operator can mend. The message is one line, names the cause and the cure, and holds no secret. */
export class InputError extends Error {
  override readonly name = 'InputError';

  constructor(message: string) {
    // Paths and names come from files, and must not break the line or drive the terminal.
    super(message.replace(/\p{Cc}+/gu, ' '));
  }
}
