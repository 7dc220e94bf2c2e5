// Keeps the page up to date by reloading its data every few seconds while the tab is visible.
const PAUSE_MS = 3000;

/**
 * Returns a function that calls `load` at once, and again after each pause. Calls can overlap, for example when the reader
 * follows a link during a slow request. So `load` is given a function that says whether it is still the latest call, and must
 * draw nothing if it is not.
 */
export function keepCurrent(load) {
  let [latestCall, timer] = [0, 0];
  async function run() {
    const thisCall = ++latestCall;
    clearTimeout(timer);
    await load(() => thisCall === latestCall);
    if (thisCall === latestCall && !document.hidden) timer = setTimeout(run, PAUSE_MS);
  }
  document.addEventListener('visibilitychange', () => document.hidden || run());
  return run;
}
