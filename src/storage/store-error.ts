export type StoreErrorCode = 'LOCKED' | 'NEWER_FORMAT' | 'WRONG_KEY' | 'DAMAGED' | 'STALLED' | 'UNAVAILABLE';

export class StoreError extends Error {
  constructor(
    readonly code: StoreErrorCode,
    message: string,
  ) {
    super(message);
  }

  /** LevelDB gives no errno, only its text. */
  get diskFull(): boolean {
    return /no space left/i.test(this.message);
  }

  /** LevelDB reports a truncated or missing table as an I/O error, so only the text tells damage from a bad disk. */
  static from(error: unknown): StoreError {
    if (error instanceof StoreError) return error;
    const { code, message } = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    if (code === 'LEVEL_LOCKED' && !/Read-only|No space|denied|not permitted/.test(message)) {
      return new StoreError('LOCKED', message);
    }
    const damaged =
      /^(Corruption|NotFound|Invalid argument)|\.(ldb|sst): (Invalid argument|No such file)|MANIFEST.*No such/;
    return new StoreError(damaged.test(message) ? 'DAMAGED' : 'UNAVAILABLE', message);
  }
}

/** The hub has stopped waiting for a write that a client asked for. The write itself goes on. */
export class SlowWrite extends Error {
  constructor() {
    super('the write may or may not be made');
  }
}
