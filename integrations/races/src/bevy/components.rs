//! A scene of the shape and proportions of Bevy's stress test `many_components`.
#![allow(unsafe_code)]

use std::alloc::Layout;

use bevy::ecs::component::{ComponentCloneBehavior, ComponentDescriptor, ComponentId, StorageType};
use bevy::ecs::system::QueryParamBuilder;
use bevy::ecs::world::FilteredEntityMut;
use bevy::prelude::*;
use bevy::ptr::OwningPtr;

const COMPONENTS: usize = 1000;
const SYSTEMS: usize = 800;

#[derive(Resource)]
struct Bytes(Vec<ComponentId>);

/// Every byte of the scene, if it is this one.
pub fn results(world: &mut World) -> Vec<f32> {
    let ids = world.get_resource::<Bytes>().map_or(Vec::new(), |bytes| bytes.0.clone());
    let mut entities = world.query::<EntityRef>();
    let bytes = entities
        .iter(world)
        .flat_map(|entity| ids.iter().filter_map(move |&id| entity.get_by_id(id).ok()));
    // SAFETY: every one of these components is a byte.
    bytes.map(|byte| f32::from(*unsafe { byte.deref::<u8>() })).collect()
}

pub fn add(app: &mut App, entities: usize) {
    let register = |index| {
        // SAFETY: a byte needs no destructor, and can be sent between threads.
        let byte = unsafe {
            let (storage, layout, clone) =
                (StorageType::Table, Layout::new::<u8>(), ComponentCloneBehavior::Default);
            ComponentDescriptor::new_with_layout(
                format!("byte {index}"),
                storage,
                layout,
                None,
                true,
                false,
                clone,
                None,
            )
        };
        app.world_mut().register_component_with_descriptor(byte)
    };
    let (all, mut rng) =
        ((0..COMPONENTS).map(register).collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    app.insert_resource(Bytes(all.clone()));
    let mut few = || {
        let count = rng.usize(1..10);
        rng.choose_multiple(all.iter().copied(), count)
    };
    for _ in 0..SYSTEMS {
        let ids = few();
        let query = QueryParamBuilder::new(|query| ids.iter().for_each(|&id| _ = query.mut_id(id)));
        let state = (query,).build_state(app.world_mut());
        let system = state.build_system(move |mut query: Query<FilteredEntityMut>| {
            for mut entity in &mut query {
                for &id in &ids {
                    // SAFETY: every one of these components is a byte.
                    let mut byte = unsafe {
                        entity.get_mut_by_id(id).expect("the query asks for it").with_type::<u8>()
                    };
                    *byte = (0..=*byte)
                        .fold(1u8, |sum, step| std::hint::black_box(sum).wrapping_add(step));
                }
            }
        });
        app.add_systems(Update, system);
    }
    for index in 0..entities {
        let (ids, mut bytes) = (few(), [index as u8; 10]);
        // SAFETY: as above, and there is one byte for each id.
        unsafe {
            let values = bytes
                .iter_mut()
                .take(ids.len())
                .map(|byte| OwningPtr::new(std::ptr::NonNull::from(byte)));
            app.world_mut().spawn_empty().insert_by_ids(&ids, values);
        }
    }
}
