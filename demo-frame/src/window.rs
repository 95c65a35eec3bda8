//! The window: it turns events into the game's input, and steps the pipeline sixty times a second.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use engine_jobs::{JobSystem, Pipeline};
use glam::{UVec2, Vec2, uvec2, vec2};
use winit::application::ApplicationHandler;
use winit::dpi::LogicalSize;
use winit::event::{KeyEvent, MouseButton, WindowEvent};
use winit::event_loop::{ActiveEventLoop, ControlFlow, EventLoop};
use winit::keyboard::{KeyCode, PhysicalKey};
use winit::window::{Window, WindowId};

use crate::frame;
use crate::game::Game;
use crate::view::camera::DEFAULT_PIXELS;
use crate::view::screen::Surface;

const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 60);
const STEERING: [([KeyCode; 2], Vec2); 4] = [
    ([KeyCode::ArrowLeft, KeyCode::KeyA], Vec2::NEG_X),
    ([KeyCode::ArrowRight, KeyCode::KeyD], Vec2::X),
    ([KeyCode::ArrowUp, KeyCode::KeyW], Vec2::NEG_Y),
    ([KeyCode::ArrowDown, KeyCode::KeyS], Vec2::Y),
];

/// Runs until the window is closed, or for `frames` frames.
pub fn play(
    display: EventLoop<()>,
    jobs: &mut JobSystem,
    pipeline: &mut Pipeline<'static, Game>,
    frames: usize,
) -> Result<()> {
    let mut app = App {
        jobs,
        pipeline,
        frames_left: frames,
        controls: Controls::default(),
        last_frame: Instant::now(),
        next_frame: Instant::now(),
        outcome: Ok(()),
    };
    display.run_app(&mut app)?;
    app.outcome
}

#[derive(Default)]
struct Controls {
    keys: HashSet<KeyCode>,
    pointer: Vec2,
    is_pointing: bool,
}

impl Controls {
    /// `None` if the player is not steering.
    fn thrust(&self, game: &Game) -> Option<Vec2> {
        if self.is_pointing {
            let goal = game.camera.view().inverse().transform_point2(self.pointer);
            return Some(((goal - game.sim.physics.submarine()) / 3.0).clamp_length_max(1.0));
        }
        let held =
            STEERING.iter().filter(|(keys, _)| keys.iter().any(|key| self.keys.contains(key)));
        held.map(|&(_, way)| way).reduce(|a, b| a + b).map(Vec2::normalize_or_zero)
    }
}

struct App<'a> {
    jobs: &'a mut JobSystem,
    pipeline: &'a mut Pipeline<'static, Game>,
    frames_left: usize,
    controls: Controls,
    last_frame: Instant,
    next_frame: Instant,
    outcome: Result<()>,
}

impl App<'_> {
    fn open(&mut self, display: &ActiveEventLoop) -> Result<()> {
        let size = LogicalSize::new(DEFAULT_PIXELS.x, DEFAULT_PIXELS.y);
        let attributes = Window::default_attributes().with_title("Lantern").with_inner_size(size);
        let window = Rc::new(display.create_window(attributes)?);
        let game = self.pipeline.state();
        game.pixels = pixels(window.inner_size());
        let surface = softbuffer::Context::new(window.clone())
            .and_then(|context| Surface::new(&context, window))
            .map_err(|error| anyhow!("cannot draw in the window: {error}"))?;
        game.renderer.screen.surface = Some(surface);
        Ok(())
    }

    fn frame(&mut self, now: Instant) -> Result<()> {
        let game = self.pipeline.state();
        game.elapsed = (now - self.last_frame).as_secs_f32();
        match (self.controls.thrust(game), &mut game.sim.helm) {
            (None, None) => {}
            (thrust, helm) => helm.get_or_insert_default().thrust = thrust.unwrap_or_default(),
        }
        frame::step(self.jobs, self.pipeline)?;
        self.frames_left -= 1;
        self.last_frame = now;
        // After a late frame the schedule starts afresh, rather than hurrying to catch up.
        self.next_frame = (self.next_frame + FRAME).max(Instant::now());
        Ok(())
    }

    fn key_pressed(&mut self, key: KeyCode) {
        self.controls.keys.insert(key);
        match key {
            KeyCode::Space => self.pulse(),
            KeyCode::KeyT => self.pipeline.state().timeline.toggle(),
            KeyCode::Escape => self.frames_left = 0,
            _ => {}
        }
    }

    fn pulse(&mut self) {
        self.pipeline.state().sim.helm.get_or_insert_default().pulse = true;
    }

    fn is_over(&self) -> bool {
        self.frames_left == 0 || self.outcome.is_err()
    }
}

impl ApplicationHandler for App<'_> {
    fn resumed(&mut self, display: &ActiveEventLoop) {
        self.outcome = self.open(display);
    }

    fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        match event {
            WindowEvent::CloseRequested => self.frames_left = 0,
            WindowEvent::Resized(size) => self.pipeline.state().pixels = pixels(size),
            WindowEvent::Focused(false) => self.controls.keys.clear(),
            WindowEvent::KeyboardInput {
                event: KeyEvent { physical_key: PhysicalKey::Code(key), state, repeat: false, .. },
                ..
            } => match state.is_pressed() {
                true => self.key_pressed(key),
                false => _ = self.controls.keys.remove(&key),
            },
            WindowEvent::CursorMoved { position, .. } => {
                self.controls.pointer = vec2(position.x as f32, position.y as f32);
            }
            WindowEvent::MouseInput { button, state, .. } => match button {
                MouseButton::Left => self.controls.is_pointing = state.is_pressed(),
                MouseButton::Right if state.is_pressed() => self.pulse(),
                _ => {}
            },
            _ => {}
        }
    }

    fn about_to_wait(&mut self, display: &ActiveEventLoop) {
        let now = Instant::now();
        if !self.is_over() && now >= self.next_frame {
            self.outcome = self.frame(now);
        }
        if self.is_over() {
            display.exit();
        }
        display.set_control_flow(ControlFlow::WaitUntil(self.next_frame));
    }

    /// The frame in flight needs the window, which must go before the event loop does.
    fn exiting(&mut self, _: &ActiveEventLoop) {
        if self.outcome.is_ok() {
            self.outcome = self.jobs.drain(self.pipeline).map(drop).map_err(Into::into);
        }
        self.pipeline.state().renderer.screen.surface = None;
    }
}

/// A minimised window may have no size at all.
fn pixels(size: winit::dpi::PhysicalSize<u32>) -> UVec2 {
    uvec2(size.width, size.height).max(UVec2::ONE)
}
