import { join } from 'node:path';
import { bootId } from '../base/boot-id.js';
import { replaceFile } from '../base/files.js';
import { readSmallFile } from '../pki/files.js';
import { beliefsOf } from './beliefs.js';
import { AddressProofs } from './lan/address-proofs.js';
import type { Lan } from './lan/lan.js';
import { OwnStatement, type OwnStatementOptions } from './own-statement.js';

// Each new belief has every watcher's endpoints filtered again. After a burst, that is done at most once a second.
const BURST = 10;
const EARNED_EACH_TICK = 0.25;

/** Tells neighbours of this node's pods, and this node's clients of theirs. */
export async function shareEndpoints(
  lan: Lan,
  rootDir: string,
  options: Omit<OwnStatementOptions, 'rebooted'>,
): Promise<void> {
  const { site } = lan;
  const { filterInputs, upstream, membership } = options;
  const [file, boot] = [join(rootDir, 'site-boot'), bootId()];
  const last = await readSmallFile(file);
  const own = new OwnStatement({ ...options, rebooted: 'text' in last && last.text !== boot });
  // If this fails, the next start takes it for a reboot, and only waits for kubelet's next reports.
  const noteBoot = (): Promise<void> => replaceFile(file, boot, 0o600).catch(() => {});
  if (own.rebooted) own.once('renewed', noteBoot);
  else if (!('text' in last)) void noteBoot();

  const due = { statement: true, beliefs: true };
  let credit = BURST;
  let waning = false;
  own.on('change', () => Object.assign(due, { statement: true, beliefs: true }));
  site.on('change', () => Object.assign(due, { beliefs: true }));
  const isOnLan = (address: string): boolean =>
    lan.isOnLan(
      address,
      membership.members.flatMap((one) => one.podCidrs),
    );
  const proofs = new AddressProofs(site, lan.port).on('change', () => Object.assign(due, { beliefs: true }));
  const answersAt = (name: string, address: string): boolean => proofs.answersAt(name, address);
  site.on('tick', () => {
    due.beliefs ||= waning || site.statement.online !== upstream.confirmed;
    site.say({ online: upstream.confirmed, ...(due.statement && own.current()) });
    due.statement = false;
    credit = Math.min(BURST, credit + EARNED_EACH_TICK);
    if (!due.beliefs || credit < 1) return;
    due.beliefs = false;
    const beliefs = beliefsOf(site, { rebooted: own.rebooted, isOnLan, answersAt });
    // Online, a withdrawal ends with time alone.
    waning = site.statement.reported && [...beliefs.keys()].some((name) => site.neighbours.get(name)?.state !== 'up');
    if (filterInputs.setNeighbours(beliefs)) credit--;
  });
}
