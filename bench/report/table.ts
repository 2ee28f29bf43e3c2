import { FLOORS, SUBJECTS, type SubjectName } from '../subjects/program.js';
import type { Figure, Summary } from './figure.js';
import { baseOf, describeTarget, inTermsOf, rounded } from './wording.js';

function cell(summary: Summary | undefined): string {
  if (!summary) return '';
  const { median, min, max } = summary;
  return rounded(min) === rounded(max) ? rounded(median) : `${rounded(median)} (${rounded(min)} to ${rounded(max)})`;
}

function results({ unit, verdicts }: Figure, withBase: boolean): string {
  const said = verdicts.map(({ target, value, outcome }) => {
    if (value === undefined) return outcome;
    return `${outcome === 'met' ? 'met' : '**missed**'}: ${inTermsOf(target, unit, value)}${withBase ? baseOf(target) : ''}`;
  });
  return said.join('; ');
}

/** Markdown, padded so that it reads in a terminal too. */
function padded(head: string[], body: string[][]): string {
  const widths = head.map((title, column) => Math.max(title.length, ...body.map((row) => row[column]?.length ?? 0)));
  return [head, widths.map((width) => '-'.repeat(width)), ...body]
    .map((row) => `| ${row.map((text, column) => text.padEnd(widths[column] ?? 0)).join(' | ')} |\n`)
    .join('');
}

/** Every figure. A cell is a median, with the range of its samples. */
export function markdownTable(figures: Figure[], subjects: SubjectName[]): string {
  const cells = (figure: Figure) => [
    `${figure.label}, ${figure.unit}`,
    ...subjects.map((name) => cell(figure.summary(name))),
    figure.verdicts.map(({ target }) => describeTarget(target, figure.unit)).join('; '),
    results(figure, false),
  ];
  return padded(['Work', ...subjects.map((name) => SUBJECTS[name]), 'Target', 'Result'], figures.map(cells));
}

/** The main figures, as medians alone, so that they fit on a screen. */
export function headlineTable(figures: Figure[], subjects: SubjectName[]): string {
  const shown = subjects.filter((name) => !FLOORS.includes(name));
  const median = (summary?: Summary) => (summary ? rounded(summary.median) : '');
  const cells = (figure: Figure) => [
    `${figure.label}, ${figure.unit}`,
    ...shown.map((name) => median(figure.summary(name))),
    results(figure, true),
  ];
  const body = figures.filter(({ headlined }) => headlined).map(cells);
  return padded(['Work', ...shown.map((name) => SUBJECTS[name]), 'Against its target'], body);
}
