import { SUBJECTS } from '../subjects/program.js';
import type { Target, Unit } from './figure.js';

export const rounded = (value: number) => value.toLocaleString('en', { maximumSignificantDigits: 3 });

/** A value in the terms of a target: a multiple, or an amount. */
export const inTermsOf = (target: Target, unit: Unit, value: number) => `${rounded(value)} ${target.of ? '×' : unit}`;

/** What a multiple is of, with the space before it. */
export const baseOf = (target: Target) => (target.of ? ` ${target.in?.called ?? SUBJECTS[target.of]}` : '');

export function describeTarget(target: Target, unit: Unit): string {
  const [sign, bound] = 'atMost' in target ? ['≤', target.atMost] : ['≥', target.atLeast];
  return `${sign} ${inTermsOf(target, unit, bound)}${baseOf(target)}`;
}
