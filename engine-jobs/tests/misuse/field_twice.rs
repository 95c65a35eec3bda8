use engine_jobs::access;

struct Bodies { position: u32 }
struct World { dt: f32, bodies: Bodies }

fn main() {
    let _ = access!(World: &mut dt, &dt);
    let _ = access!(World: &mut dt, &mut dt);
    let _ = access!(World: &bodies, &mut bodies.position);
    let _ = access!(World: &mut self, &dt);
}
