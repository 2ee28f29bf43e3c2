import type { SubjectName } from '../subjects/program.js';

export type Unit = 'ms' | 'µs' | 'events/s' | 'kB' | 'MB' | 'MiB' | 'renewals';

/** A bound on Holdfast's median: in the figure's unit, or as a multiple `of` another median from the same run. */
export type Target = ({ atMost: number } | { atLeast: number }) & {
  of?: SubjectName;
  /** Where that other median is, if not in the same figure, and what to call it. */
  in?: { figure: Figure; called: string };
};

export interface Summary {
  median: number;
  min: number;
  max: number;
  samples: number[];
}

export interface Verdict {
  target: Target;
  /** What is held against the bound. Absent if a subject that it needs was not measured. */
  value?: number;
  outcome: 'met' | 'missed' | 'not measured';
}

/** Interpolates between the two nearest values. */
export function quantile(values: number[], fraction: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const position = (sorted.length - 1) * fraction;
  const [below = NaN, above = below] = sorted.slice(Math.floor(position));
  return below + (above - below) * (position % 1);
}

/** One line of the results: the same quantity, for each subject. */
export class Figure {
  /** Whether the chart shows it. */
  charted = false;
  /** Whether the short table shows it. */
  headlined = false;
  readonly #samples = new Map<SubjectName, number[]>();

  constructor(
    readonly label: string,
    readonly unit: Unit,
    private readonly targets: Target[],
  ) {}

  chart(): this {
    this.charted = true;
    return this.headline();
  }

  headline(): this {
    this.headlined = true;
    return this;
  }

  /** `undefined` is for a quantity that the subject does not have, such as the CPU time of no proxy at all. */
  add({ name }: { name: SubjectName }, value: number | undefined): void {
    if (value !== undefined) this.#samples.set(name, [...(this.#samples.get(name) ?? []), value]);
  }

  /** For a subject that went on to fail a check. */
  discard(name: SubjectName): void {
    this.#samples.delete(name);
  }

  summary(name: SubjectName): Summary | undefined {
    const samples = this.#samples.get(name);
    return samples && { median: quantile(samples, 0.5), min: Math.min(...samples), max: Math.max(...samples), samples };
  }

  get verdicts(): Verdict[] {
    return this.targets.map((target) => {
      const own = this.summary('holdfast')?.median;
      const base = target.of ? (target.in?.figure ?? this).summary(target.of)?.median : 1;
      if (own === undefined || base === undefined) return { target, outcome: 'not measured' };
      const value = own / base;
      const met = 'atMost' in target ? value <= target.atMost : value >= target.atLeast;
      return { target, value, outcome: met ? 'met' : 'missed' };
    });
  }
}
