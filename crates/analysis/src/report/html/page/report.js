// The report: its model is in the file, and it opens on the worst frame.
import { byId } from './common.js';
import { framesView, show } from './page.js';

show(JSON.parse(byId('data').textContent ?? ''));
framesView.chooseWorst();
