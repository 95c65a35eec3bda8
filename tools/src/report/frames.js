// A bar for each frame.

class FrameChart {
  static LEFT = 76;
  static HEIGHT = 110;

  constructor(canvas, onChoose) {
    this.canvas = canvas;
    canvas.addEventListener("click", (event) => onChoose(this.frameAt(event.offsetX)));
    addTip(canvas, (x) => {
      const { number, length, verdict } = index.frames[this.frameAt(x)];
      return `Frame ${number}: ${formatTime(length)}\n${verdict}`;
    });
  }

  get barWidth() {
    return Math.min((this.canvas.clientWidth - FrameChart.LEFT) / index.frames.length, 48);
  }

  // Where bars are too thin to aim at, the slowest one nearby is meant.
  frameAt(x) {
    const at = (x) => {
      return clamp(Math.floor((x - FrameChart.LEFT) / this.barWidth), 0, index.frames.length - 1);
    };
    const reach = this.barWidth < 2 ? 2 : 0;
    let slowest = at(x - reach);
    for (let place = slowest; place <= at(x + reach); place++) {
      if (index.frames[place].length > index.frames[slowest].length) slowest = place;
    }
    return slowest;
  }

  show(chosen) {
    this.chosen = chosen;
    const { LEFT, HEIGHT } = FrameChart;
    const [context, width] = [freshContext(this.canvas, HEIGHT), this.barWidth];
    const [longest, floor] = [Math.max(index.frames[index.slowest].length, 1), HEIGHT - 10];
    const y = (time) => floor - (time / longest) * (floor - 8);

    for (const { time, label } of ticks(0, longest, 4)) {
      context.fillStyle = themeColor("line");
      context.fillRect(LEFT, Math.round(y(time)), this.canvas.clientWidth, 1);
      context.fillStyle = themeColor("quiet");
      context.fillText(label, 0, y(time));
    }
    const drawBar = (place) => {
      const height = Math.max(floor - y(index.frames[place].length), 1);
      context.fillRect(LEFT + place * width, floor - height, Math.max(width * 0.8, 1), height);
    };
    context.fillStyle = themeColor("frame");
    index.frames.forEach((_, place) => drawBar(place));
    context.fillStyle = themeColor("accent");
    drawBar(chosen);
    context.fillRect(LEFT + (chosen + 0.4) * width - 4, floor + 4, 8, 4);

    const median = index.frames[index.frames[chosen].median];
    context.fillStyle = themeColor("ink");
    for (let x = LEFT; x < this.canvas.clientWidth; x += 8) {
      context.fillRect(x, Math.round(y(median.length)), 4, 1);
    }
  }
}
