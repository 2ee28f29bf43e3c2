import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { startLink } from '../test/support/link.js';
import { Figure, type Target, type Unit } from './report/figure.js';
import { type Program, type Setting, SUBJECTS, type SubjectName } from './subjects/program.js';
import { Subject } from './subjects/subject.js';
import type { World } from './world.js';

/** A subject's time for one piece of work, per sample asked for. It sits out the rounds that would not fit. */
const ALLOWANCE_MS = 3000;
/** However slow a subject is, so that no ratio rests on one sample. */
const FEWEST_ROUNDS = 3;

export type Launcher = (setting: Setting) => Promise<Program>;
export type Row = (stage: Stage) => Promise<void>;

export interface Plan {
  launchers: Map<SubjectName, Launcher>;
  samples: number;
  diskDir: string;
  memoryDir: string;
  /** How long a real node idles for one sample. */
  windowSeconds: number;
  yurtHubBinary: string | undefined;
}

/** What one row works with, and what it has found. */
export class Stage {
  readonly figures: Figure[] = [];
  readonly failures: { subject: SubjectName; message: string }[] = [];
  readonly samples: number;
  /** For work that is slow, or whose figure varies little. */
  readonly fewSamples: number;

  constructor(
    readonly world: World,
    readonly plan: Plan,
  ) {
    this.samples = plan.samples;
    this.fewSamples = Math.min(FEWEST_ROUNDS, plan.samples);
  }

  figure(label: string, unit: Unit, ...targets: Target[]): Figure {
    const figure = new Figure(label, unit, targets);
    this.figures.push(figure);
    return figure;
  }

  /**
   * Gives the work to each subject in turn, round after round, so that drift in the machine falls on all alike.
   * Each turn has a new process with an empty cache. A subject that fails is noted, and the others go on.
   */
  async inTurn(
    options: { rounds?: number; sharing?: boolean; only?: SubjectName[] },
    work: (subject: Subject) => Promise<void>,
  ): Promise<void> {
    const { rounds = 1, sharing = false, only } = options;
    const playing = new Set(only ?? this.plan.launchers.keys());
    const spentMs = new Map<SubjectName, number>();
    for (let round = 0; round < rounds; round++) {
      for (const [name, launch] of this.plan.launchers) {
        const spent = spentMs.get(name) ?? 0;
        const fits = round < FEWEST_ROUNDS || spent + spent / round <= ALLOWANCE_MS * this.samples;
        if (!fits) playing.delete(name);
        if (!playing.has(name)) continue;
        const start = performance.now();
        try {
          await this.withSubject(name, launch, sharing, work);
          const ms = performance.now() - start;
          spentMs.set(name, spent + ms);
          console.error(`  ${SUBJECTS[name]}, round ${round + 1}: ${(ms / 1000).toFixed(1)} s`);
        } catch (error) {
          this.#failed(name, error);
          playing.delete(name);
        }
      }
    }
  }

  /** For work whose figure does not depend on how busy the machine is. */
  async sideBySide(only: SubjectName[], work: (name: SubjectName, launch: Launcher) => Promise<void>): Promise<void> {
    const playing = [...this.plan.launchers].filter(([name]) => only.includes(name));
    await Promise.all(playing.map(([name, launch]) => work(name, launch).catch((error) => this.#failed(name, error))));
  }

  /** As `inTurn`, but each round's subjects run at once. */
  async atOnce(
    options: { sharing?: boolean; only: SubjectName[] },
    work: (subject: Subject) => Promise<void>,
  ): Promise<void> {
    const { sharing = false, only } = options;
    for (let round = 0; round < this.fewSamples; round++) {
      await this.sideBySide(only, (name, launch) => this.withSubject(name, launch, sharing, work));
    }
  }

  async withSubject<T>(
    name: SubjectName,
    launch: Launcher,
    sharing: boolean,
    work: (subject: Subject) => Promise<T>,
  ): Promise<T> {
    const { cluster, nodeKeys } = this.world;
    const link = await startLink(cluster.port);
    // It stays until the end of the run: removing thousands of files would disturb the next turn.
    const dir = await mkdtemp(join(this.plan.diskDir, `${name}-`));
    const logFile = join(this.plan.memoryDir, `${name}.log`);
    const program = await launch({ cluster, nodeKeys, serverUrl: link.url, dir, logFile, sharing });
    const subject = new Subject(name, program, link);
    try {
      await program.start();
      await subject.usage?.settle();
      return await work(subject);
    } finally {
      await subject.close();
    }
  }

  #failed(subject: SubjectName, error: unknown): void {
    console.error(`${SUBJECTS[subject]} failed: ${inspect(error)}`);
    this.failures.push({ subject, message: error instanceof Error ? error.message : String(error) });
  }
}
