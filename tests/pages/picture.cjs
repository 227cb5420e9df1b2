// Photographs a report's frame for the manual. With `brief`, only the chart and what explains the frame.
// Usage: picture.cjs REPORT.html OUT.png [brief]
'use strict';
const { pathToFileURL } = require('url');
const { launch, newPage } = require('../perfetto/browser.cjs');

const BRIEF = 'header, .columns:has(#tiles), #frames > .bar:first-child, #stages, #parts, .columns:has(#chain), #usual-title, .levels:has(#usual-flame), #inside, #timeline, .bar:has(#omitted) { display: none }';

/** @param {string[]} args */
async function main([report, out, brief]) {
  const browser = await launch();
  try {
    const page = await newPage(browser, ['null'], { width: 1100, height: 900 });
    await page.goto(pathToFileURL(report).href);
    await page.addStyleTag({ content: brief ? BRIEF : 'header { position: static }' });
    await page.locator('#frames').screenshot({ path: out });
  } finally {
    await browser.close();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
