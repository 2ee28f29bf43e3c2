/** The time by which a link is judged. Tests supply a clock that moves only when they tell it to. */
export interface Clock {
  /** Milliseconds that never go back, whatever happens to the date. */
  now(): number;
  /** Runs `task` once, and returns a function that cancels it. It does not keep the process alive. */
  after(ms: number, task: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, task) {
    const timer = setTimeout(task, ms).unref();
    return () => clearTimeout(timer);
  },
};
