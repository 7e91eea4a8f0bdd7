// The waveform, and the word that is being spoken. A long row is fetched a piece at a time.
const audio = $("audio"), PIECE_SECONDS = Number($("#editor").dataset.pieceSeconds);
const WAV_HEADER_BYTES = 44, FRAME_SECONDS = 0.02, FRAME_SAMPLES = 320;
let piece = 0, samples = new Int16Array(), starts = [];

const pieceCount = () => Math.max(Math.ceil((current.duration - 0.05) / PIECE_SECONDS), 1);
const clock = seconds => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;
const play = () => audio.play().catch(() => {}); // refused before the first key or click, or cut short by the next row
const togglePlaying = () => (audio.paused ? play() : audio.pause());

async function loadAudio(number, plays, seconds = 0) {
  audio.pause();
  URL.revokeObjectURL(audio.src);
  audio.removeAttribute("src");
  audio.load();
  [piece, samples] = [number, new Int16Array()];
  Object.assign($("#piece"), { hidden: pieceCount() === 1, max: pieceCount() - 1, value: piece });
  $("#silent").hidden = true;
  drawWave();
  try {
    const { row } = current, blob = await getAudio({ row, piece }), bytes = await blob.arrayBuffer();
    if (row !== current?.row) return;
    samples = new Int16Array(bytes, WAV_HEADER_BYTES);
    audio.src = URL.createObjectURL(blob);
    audio.currentTime = seconds;
    if (plays) play();
  } catch (error) {
    if (error === SUPERSEDED) return;
    Object.assign($("#silent"), { hidden: false, textContent: `No audio: ${error.message}` });
  }
  timeWords();
  drawWave();
}

function peaks(step) {
  const found = new Float32Array(Math.ceil(samples.length / step));
  samples.forEach((sample, at) => (found[Math.floor(at / step)] = Math.max(found[Math.floor(at / step)], Math.abs(sample))));
  return found;
}

function drawWave() {
  const canvas = $("canvas"), context = canvas.getContext("2d"), bar = 2 * devicePixelRatio;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  context.fillStyle = getComputedStyle(canvas).color;
  const heights = samples.length ? peaks((samples.length * bar) / canvas.width) : [], most = Math.max(...heights, 300);
  heights.forEach((peak, at) => {
    const height = Math.max((canvas.height * peak) / most, 1);
    context.fillRect(at * bar, (canvas.height - height) / 2, bar * 0.75, height);
  });
  showPosition();
}

// Without word times, the letters are spread evenly over the frames that are not silent.
function timeWords() {
  const levels = peaks(FRAME_SAMPLES), floor = Math.max(...levels) / 16;
  const loud = [...levels.keys()].filter(frame => levels[frame] > floor);
  const estimate = share => (pieceCount() > 1 ? share * current.duration : loud[Math.floor(share * loud.length)] * FRAME_SECONDS);
  starts = current.starts ?? current.shares?.map(estimate) ?? [];
  $("#label").title = current.shares ? "The row has no word times, so the marked word is an estimate." : "";
}

function showPosition() {
  if (!current) return;
  const seconds = piece * PIECE_SECONDS + audio.currentTime, isUnderWay = !audio.ended && (seconds > 0 || !audio.paused);
  $("#played").style.width = `${(100 * audio.currentTime) / (audio.duration || 1)}%`;
  $("#played").hidden = !isUnderWay;
  $("#clock").textContent = `${clock(seconds)} / ${clock(current.duration)}`;
  $("#play").textContent = audio.paused ? "▶" : "❚❚";
  const word = isUnderWay ? $("#words").children[starts.findLastIndex(start => start <= seconds + 0.001)] : null;
  if (word === $(".now")) return;
  $(".now")?.classList.remove("now");
  word?.classList.add("now");
  word?.scrollIntoView({ block: "nearest" });
}

function seek(seconds) {
  const number = Math.min(Math.floor(Math.max(seconds, 0) / PIECE_SECONDS), pieceCount() - 1);
  if (number !== piece) return loadAudio(number, true, seconds - number * PIECE_SECONDS);
  audio.currentTime = Math.max(seconds - piece * PIECE_SECONDS, 0);
  play();
}
const skip = seconds => seek(piece * PIECE_SECONDS + audio.currentTime + seconds);

let animation;
function animate() {
  cancelAnimationFrame(animation);
  showPosition();
  if (!audio.paused) animation = requestAnimationFrame(animate);
}

audio.onplay = audio.onpause = audio.onseeked = animate;
audio.onended = () => (piece + 1 < pieceCount() ? loadAudio(piece + 1, true) : showPosition());
$("#play").onclick = togglePlaying;
$("#piece").onchange = event => loadAudio(Number(event.target.value), true);
$("#wave").onclick = event => {
  const { left, width } = $("#wave").getBoundingClientRect();
  if (audio.duration) seek(piece * PIECE_SECONDS + ((event.clientX - left) / width) * audio.duration);
};
addEventListener("resize", drawWave);
