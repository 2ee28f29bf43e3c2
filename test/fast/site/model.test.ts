import assert from 'node:assert/strict';
import { expect, onTestFinished, test, vi } from 'vitest';
import { CUT_OFF_SECONDS } from '../../../src/site/site.js';
import { TICKS_A_SECOND } from './model-lan.js';
import { endpointsOf, Shop, type ShopNode } from './model-shop.js';

const SEED = Number(process.env.HOLDFAST_TEST_SEED ?? 1);
const SHOPS = Number(process.env.HOLDFAST_MODEL_SHOPS ?? 12);
const EVENTS = 80;
const GAPS_IN_TICKS = [0, 1, 2, 4, 8, 20, 70];
const WITHDRAWN_TICKS = 15 * TICKS_A_SECOND;
const MEET_SECONDS = 15;

/** How often each rule had something to judge. */
const judged = { statements: 0, corrected: 0, moved: 0, withdrawn: 0, lone: 0, lies: 0, converged: 0 };

function checkStatements(shop: Shop, hub: ShopNode): void {
  for (const owner of shop.nodes) {
    const { statement, state } = hub.site?.neighbours.get(owner.name) ?? {};
    const about = `${hub.name}, of ${owner.name}`;
    assert(state !== 'cut-off' || owner.sentNonsense, `${about}: cut off for no fault`);
    if (!statement) continue;
    const [serial, newest = -1] = [Number(statement.annotations.serial), hub.run.serials.get(owner.name)];
    if (serial === newest) continue;
    assert(serial > newest, `${about}: statement ${serial} overrode ${newest}`);
    assert.deepEqual({ ...statement, hears: [] }, { ...owner.said[serial], hears: [] }, `${about}: never said so`);
    hub.run.serials.set(owner.name, serial);
    judged.statements++;
  }
}

function checkShown(shop: Shop, hub: ShopNode): void {
  const beliefs = shop.beliefs(hub);
  for (const [at, shown] of shop.shown(hub, beliefs).entries()) {
    const cached = hub.cached.endpoints[at];
    const owner = shop.nodes.find(({ name }) => name === cached.nodeName) as ShopNode;
    const about = `${hub.name} shows ${JSON.stringify(shown)}`;
    if (owner === hub || !hub.cached.members.some(({ name }) => name === owner.name)) {
      assert.deepEqual(shown, cached, `${about}, unlike a lone hub`);
      continue;
    }
    if (!hub.online && hub.run.ticks - (hub.run.heardAt.get(owner.name) ?? 0) >= WITHDRAWN_TICKS) {
      assert(!shown.ready, `${about}, of a silent neighbour`);
      judged.withdrawn++;
    }
    const { state, statement } = hub.site?.neighbours.get(owner.name) ?? {};
    if (owner.lies.pods && state === 'up') judged.lies++;
    if (!shown.ready || (cached.ready && shown.ip === cached.ip && !beliefs.has(owner.name))) continue;
    const said = statement?.pods?.[shown.uid];
    assert(said?.ready && said.ips.includes(shown.ip), `${about}, which its owner did not say`);
    assert(shown.ip.startsWith(owner.podPrefix) || owner.everAt.has(shown.ip), `${about}, which it could not own`);
    judged.corrected++;
  }
  for (const owner of shop.nodes) {
    const { addresses = [], annotations = {} } = beliefs.get(owner.name) ?? {};
    for (const address of [...addresses, ...Object.values(annotations)]) {
      assert(owner.everAt.has(address), `${hub.name} has ${owner.name} at ${address}, where it never was`);
      judged.moved++;
    }
  }
}

function pass(shop: Shop, ticks: number): void {
  const lone = shop.nodes.filter(({ cached }) => cached.members.length < 2);
  const sent = () => lone.map(({ name }) => shop.lan.sent.get(name));
  // A hub that has just left may still have connections to close.
  let before = sent();
  for (let tick = 1; tick <= ticks; tick++) {
    shop.tick();
    if (tick === WITHDRAWN_TICKS / 2) before = sent();
    for (const hub of shop.nodes.filter(({ site }) => site)) {
      checkStatements(shop, hub);
      if (tick === ticks) checkShown(shop, hub);
    }
  }
  if (ticks < WITHDRAWN_TICKS) return;
  assert.deepEqual(sent(), before, 'a hub with no neighbours used the LAN');
  judged.lone += lone.length;
}

/** With no help from the cloud, every two hubs that know each other's keys meet again and show the truth. */
function checkHealed(shop: Shop): void {
  const knows = (hub: ShopNode, { name, keyId }: ShopNode) =>
    hub.cached.members.some((one) => one.name === name && one.keyId === keyId);
  for (const hub of shop.nodes) {
    for (const owner of shop.nodes.filter((one) => one !== hub && knows(hub, one) && knows(one, hub))) {
      const about = `after healing, ${hub.name} is wrong about ${owner.name}`;
      const { state, statement, address } = hub.site?.neighbours.get(owner.name) ?? {};
      assert.deepEqual([state, statement, address], ['up', owner.site?.statement, owner.address], about);
      const shown = shop.shown(hub).filter(({ nodeName }) => nodeName === owner.name);
      assert.deepEqual(shown, endpointsOf(owner), about);
      const cached = hub.cached.members.find(({ name }) => name === owner.name);
      assert.deepEqual(shop.beliefs(hub).get(owner.name)?.addresses ?? cached?.addresses, [owner.address], about);
      judged.converged++;
    }
  }
}

function live(shop: Shop): void {
  for (let event = 0; event < EVENTS; event++) {
    shop.happen();
    pass(shop, shop.pick(GAPS_IN_TICKS));
  }
  shop.heal();
  const cutOffSeconds = shop.nodes.some(({ sentNonsense }) => sentNonsense) ? CUT_OFF_SECONDS : 0;
  pass(shop, (cutOffSeconds + MEET_SECONDS) * TICKS_A_SECOND);
  checkHealed(shop);

  for (const node of shop.nodes) node.online = true;
  shop.settle();
  pass(shop, MEET_SECONDS * TICKS_A_SECOND);
  checkHealed(shop);
  for (const hub of shop.nodes) assert.equal(shop.beliefs(hub).size, 0, `online, ${hub.name} differs from the cloud`);
}

test('hubs keep their rules through splits, restarts, moves, delays and lies', {
  timeout: 60_000 + SHOPS * 1000,
}, () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => void vi.useRealTimers());
  for (let seed = SEED; seed < SEED + SHOPS; seed++) {
    const shop = new Shop(seed);
    try {
      live(shop);
    } catch (cause) {
      const last = shop.history.slice(-12).join('\n');
      throw new Error(`failed with HOLDFAST_TEST_SEED=${seed} at ${shop.lan.now / TICKS_A_SECOND} s\n${last}`, {
        cause,
      });
    }
  }
  for (const [rule, times] of Object.entries(judged)) expect(times, rule).toBeGreaterThan(0);
});
