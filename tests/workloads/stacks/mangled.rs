//! Spins in a method of a generic type.

mod engine {
    pub struct Mesh<Vertex>(pub Vertex);

    impl<Vertex> Mesh<Vertex> {
        #[inline(never)]
        pub fn draw(&self) {
            for turn in 0..200_000_000u32 {
                std::hint::black_box((turn, &self.0));
            }
        }
    }
}

fn main() {
    engine::Mesh(0f32).draw();
}
