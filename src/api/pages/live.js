// Keeps the page current: asks again and again while it is visible, and never lets an old answer overtake a new one.
const PAUSE_MS = 3000;

/** `load` gets a function that tells whether its answer is still wanted. Gives a function that starts over at once. */
export function keepCurrent(load) {
  let [round, timer] = [0, 0];
  async function run() {
    const own = ++round;
    clearTimeout(timer);
    await load(() => own === round);
    if (own === round && !document.hidden) timer = setTimeout(run, PAUSE_MS);
  }
  document.addEventListener('visibilitychange', () => document.hidden || run());
  return run;
}
