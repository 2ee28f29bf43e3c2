import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { parseVariables, readText, UnitFile, type Variables } from '../base/unit-file.js';
import { HUB_UNIT, SETTINGS } from './layout.js';

export function dropInsOf(unit: string): string[] {
  const folder = `${unit}.d`;
  const names = existsSync(folder) ? readdirSync(folder).filter((name) => name.endsWith('.conf')) : [];
  return names.sort().map((name) => join(folder, name));
}

/** The variables that systemd gives the hub. `HOLDFAST_UNIT` names another unit file, or `/dev/null` for none. */
export function unitSettings(): Variables {
  const unit = process.env.HOLDFAST_UNIT || HUB_UNIT;
  if (unit === HUB_UNIT && !existsSync(unit)) return parseVariables(readText(SETTINGS) ?? '');
  return new UnitFile([unit, ...dropInsOf(unit)]).variables;
}
