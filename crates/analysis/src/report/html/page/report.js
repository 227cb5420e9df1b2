// The report: its model is in the file. It opens on the worst frame of all, unless its address says otherwise.
import { recall } from './address.js';
import { byId } from './common.js';
import { framesView, show } from './page.js';

framesView.opensWorst = true;
show(JSON.parse(byId('data').textContent ?? ''));
if (recall('window') === undefined && recall('zoom') === undefined) framesView.openWorstOfAll();
