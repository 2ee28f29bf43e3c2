import { mkdir, writeFile } from 'node:fs/promises';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { SUBJECTS, type SubjectName } from '../subjects/program.js';
import { KUBERNETES } from '../world.js';
import { svgChart } from './chart.js';
import type { Figure } from './figure.js';
import { headlineTable, markdownTable } from './table.js';
import { describeTarget } from './wording.js';

export interface RowResult {
  name: string;
  seconds: number;
  figures: Figure[];
  failures: { subject: SubjectName; message: string }[];
}

const machine = () => ({
  cpu: cpus()[0]?.model,
  cores: availableParallelism(),
  memoryGiB: Math.round(totalmem() / 2 ** 30),
  node: process.versions.node,
  kubernetes: KUBERNETES,
});

function markdown(rows: RowResult[], subjects: SubjectName[]): string {
  const { cpu, cores, memoryGiB, node, kubernetes } = machine();
  const failures = rows.flatMap(({ name, failures }) =>
    failures.map(({ subject, message }) => `${SUBJECTS[subject]} failed in \`${name}\`: ${message.split('\n')[0]}\n`),
  );
  const figures = rows.flatMap((row) => row.figures);
  const setting = `${cores} cores of ${cpu}, ${memoryGiB} GiB, Node ${node}, Kubernetes ${kubernetes}.\n`;
  const times = `Seconds taken: ${rows.map(({ name, seconds }) => `${name} ${seconds}`).join(', ')}.\n`;
  return [headlineTable(figures, subjects), markdownTable(figures, subjects), setting, times, ...failures].join('\n');
}

function json(rows: RowResult[], subjects: SubjectName[]): string {
  const describe = (figure: Figure) => ({
    label: figure.label,
    unit: figure.unit,
    subjects: Object.fromEntries(subjects.map((name) => [name, figure.summary(name)])),
    targets: figure.verdicts.map((verdict) => ({ ...verdict, target: describeTarget(verdict.target, figure.unit) })),
  });
  const described = rows.map((row) => ({ ...row, figures: row.figures.map(describe) }));
  return `${JSON.stringify({ date: new Date(), machine: machine(), rows: described }, null, 2)}\n`;
}

/** Returns the Markdown. */
export async function writeResults(dir: string, rows: RowResult[], subjects: SubjectName[]): Promise<string> {
  const text = markdown(rows, subjects);
  const figures = rows.flatMap((row) => row.figures);
  await mkdir(dir, { recursive: true });
  await writeFile(join(dir, 'results.md'), text);
  await writeFile(join(dir, 'results.json'), json(rows, subjects));
  await writeFile(join(dir, 'performance.svg'), svgChart(figures, subjects));
  return text;
}
