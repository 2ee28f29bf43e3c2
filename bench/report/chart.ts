import { SUBJECTS, type SubjectName } from '../subjects/program.js';
import type { Figure } from './figure.js';
import { rounded } from './wording.js';

const COLOURS: Record<SubjectName, string> = {
  direct: '#b4bcc6',
  'kubectl-proxy': '#7d8896',
  'bare-node': '#86b6de',
  holdfast: '#0b6fc2',
  yurthub: '#e08a2e',
};
const COLUMNS = 2;
const MARGIN = 16;
const PANEL_WIDTH = 440;
const NAME_WIDTH = 95;
const BAR_WIDTH = 265;
const LINE_HEIGHT = 20;

/** Each panel has its own linear scale, from zero. The thin line is the range of the samples. */
function panel(figure: Figure, subjects: SubjectName[]): string[] {
  const bars = subjects.flatMap((name) => {
    const summary = figure.summary(name);
    return summary ? [{ name, ...summary }] : [];
  });
  const longest = Math.max(Number.MIN_VALUE, ...bars.map(({ max }) => max));
  const x = (value: number) => Math.round((Math.max(0, value) / longest) * BAR_WIDTH);
  return [
    `<text y="13" font-weight="bold">${figure.label}, ${figure.unit}</text>`,
    ...bars.flatMap(({ name, median, min, max }, line) => [
      `<g transform="translate(${NAME_WIDTH} ${(line + 1) * LINE_HEIGHT + 2})">`,
      `<text x="-8" y="11" text-anchor="end">${SUBJECTS[name]}</text>`,
      `<rect width="${Math.max(1, x(median))}" height="14" fill="${COLOURS[name]}"/>`,
      `<path d="M${x(min)} 7H${x(max)}" stroke="#1f2328"/>`,
      `<text x="${x(max) + 6}" y="11">${rounded(median)}</text>`,
      '</g>',
    ]),
  ];
}

export function svgChart(figures: Figure[], subjects: SubjectName[]): string {
  const shown = figures.filter((figure) => figure.charted && subjects.some((name) => figure.summary(name)));
  const panelHeight = (subjects.length + 2) * LINE_HEIGHT;
  const width = COLUMNS * PANEL_WIDTH + 2 * MARGIN;
  const height = Math.ceil(shown.length / COLUMNS) * panelHeight + 2 * MARGIN;
  const corner = (index: number) =>
    `${MARGIN + (index % COLUMNS) * PANEL_WIDTH} ${MARGIN + Math.floor(index / COLUMNS) * panelHeight}`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"` +
      ' font-family="sans-serif" font-size="12" fill="#1f2328">',
    '<title>Benchmark medians. Less is better, except for events a second.</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...shown.flatMap((figure, i) => [`<g transform="translate(${corner(i)})">`, ...panel(figure, subjects), '</g>']),
    '</svg>\n',
  ].join('\n');
}
