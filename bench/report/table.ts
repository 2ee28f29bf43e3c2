import { SUBJECTS, type SubjectName } from '../subjects/program.js';
import type { Figure, Summary } from './figure.js';
import { describeTarget, inTermsOf, rounded } from './wording.js';

function cell(summary: Summary | undefined): string {
  if (!summary) return '';
  const { median, min, max } = summary;
  return rounded(min) === rounded(max) ? rounded(median) : `${rounded(median)} (${rounded(min)} to ${rounded(max)})`;
}

function cells(figure: Figure, subjects: SubjectName[]): string[] {
  const { label, unit, verdicts } = figure;
  const results = verdicts.map(({ target, value, outcome }) =>
    value === undefined ? outcome : `${outcome === 'met' ? 'met' : '**missed**'}: ${inTermsOf(target, unit, value)}`,
  );
  return [
    `${label}, ${unit}`,
    ...subjects.map((name) => cell(figure.summary(name))),
    verdicts.map(({ target }) => describeTarget(target, unit)).join('; '),
    results.join('; '),
  ];
}

/** Markdown, padded so that it reads in a terminal too. A cell is a median, with the range of its samples. */
export function markdownTable(figures: Figure[], subjects: SubjectName[]): string {
  const head = ['Work', ...subjects.map((name) => SUBJECTS[name]), 'Target', 'Result'];
  const body = figures.map((figure) => cells(figure, subjects));
  const widths = head.map((title, column) => Math.max(title.length, ...body.map((row) => row[column]?.length ?? 0)));
  return [head, widths.map((width) => '-'.repeat(width)), ...body]
    .map((row) => `| ${row.map((text, column) => text.padEnd(widths[column] ?? 0)).join(' | ')} |\n`)
    .join('');
}
