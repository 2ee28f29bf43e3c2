import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

const ROOT = join(import.meta.dirname, '../../..');
const pagesIn = (folder: string) =>
  readdirSync(join(ROOT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => join(folder, name));
const read = (page: string) => readFileSync(join(ROOT, page), 'utf8');

/** A comment in a shell block looks like a heading, and an array index like a link. */
const withoutCodeBlocks = (text: string) => text.replace(/^ *```.*?^ *```/gms, '');

/** The anchors that GitHub gives a page's headings. It numbers those that repeat. */
function anchorsOf(text: string): string[] {
  const seen = new Map<string, number>();
  return Array.from(withoutCodeBlocks(text).matchAll(/^#+ (.*)/gm), ([, heading]) => {
    const slug = heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-');
    const earlier = seen.get(slug) ?? 0;
    seen.set(slug, earlier + 1);
    return earlier === 0 ? slug : `${slug}-${earlier}`;
  });
}

function relativeLinksOf(text: string): string[] {
  const prose = withoutCodeBlocks(text).replace(/`[^`]*`/g, '');
  return Array.from(prose.matchAll(/\]\(([^)\s]+)/g), ([, link]) => link).filter((link) => !/^[a-z]+:/.test(link));
}

function brokenLinks(page: string, text = read(page)): string[] {
  return relativeLinksOf(text).filter((link) => {
    const [file, anchor] = link.split('#');
    const target = join(dirname(page), file);
    if (file && !existsSync(join(ROOT, target))) return true;
    return anchor !== undefined && !anchorsOf(file ? read(target) : text).includes(anchor);
  });
}

test.each([...pagesIn('.'), ...pagesIn('docs')])('every relative link and anchor in %s resolves', (page) => {
  expect(brokenLinks(page)).toEqual([]);
});

test('a link to a missing file or heading is found', () => {
  const text = [
    "## The hub's `CA`",
    '```sh\n# comment\n[in code](nowhere.md)\n```',
    '[a](#the-hubs-ca) [b](../README.md#holdfast) [c](https://example.com/page#part)',
    '[d](nowhere.md) [`e`](../README.md#nowhere) [f](#comment)',
  ].join('\n');
  expect(brokenLinks('docs/page.md', text)).toEqual(['nowhere.md', '../README.md#nowhere', '#comment']);
});

test('the README links to every page of the manual', () => {
  const linked = relativeLinksOf(read('README.md'));
  expect(pagesIn('docs').filter((page) => !linked.includes(page))).toEqual([]);
});
