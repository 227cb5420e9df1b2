// A WebGL game that plants the hitches named after the address's #; see ../plant.sh.
'use strict';
{
  const [period, hitch, ...kinds] = location.hash.slice(1).split(',');
  const gl = /** @type {WebGLRenderingContext} */ (document.querySelector('canvas')?.getContext('webgl'));
  let slot = 0;
  let state = 0;

  const findPaths = () => {
    for (const end = Date.now() + Number(hitch); Date.now() < end; ) {
      for (let step = 0; step < 10000; step++) state = Math.sqrt(state + step);
    }
  };

  const loadMaterial = () => {
    const steps = Array.from({ length: 6 }, (_, step) => `c = sin(c * ${slot % 1000}.${step}) + c.yzwx;`);
    const program = gl.createProgram();
    /** @type {[number, string][]} */
    const sources = [
      [gl.VERTEX_SHADER, 'void main() { gl_Position = vec4(0, 0, 0, 1); gl_PointSize = 4.; }'],
      [gl.FRAGMENT_SHADER, `void main() { highp vec4 c = gl_FragCoord; ${steps.join('')} gl_FragColor = c; }`],
    ];
    for (const [type, source] of sources) {
      const shader = /** @type {WebGLShader} */ (gl.createShader(type));
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    gl.useProgram(program);
    gl.drawArrays(gl.POINTS, 0, 1);
  };

  const measureMenu = () => {
    const menu = document.body.appendChild(document.createElement('div'));
    menu.textContent = 'an item '.repeat(5000);
    for (const end = Date.now() + Number(hitch); Date.now() < end; state = menu.offsetHeight) {
      menu.style.width = `${100 + Math.random() * 100}px`;
    }
    menu.remove();
  };

  const draw = () => {
    const now = Math.floor(Date.now() / Number(period));
    const kind = now === slot ? '' : kinds[now % kinds.length];
    slot = now;
    if (kind === 'script') findPaths();
    if (kind === 'layout') measureMenu();
    if (kind === 'shader') loadMaterial();
    gl.clearColor(Math.random(), 0, 0, 1);
    gl.clear(gl.COLOR_BUFFER_BIT);
    requestAnimationFrame(draw);
  };
  draw();
}
