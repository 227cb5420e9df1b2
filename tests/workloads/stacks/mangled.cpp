// SPDX-License-Identifier: MIT OR Apache-2.0
#include "spin.h"

namespace engine
{
template <typename Vertex> struct Mesh {
	KEPT void draw(int milliseconds) const
	{
		spin(milliseconds);
	}
};
} // namespace engine

int main()
{
	engine::Mesh<float>().draw(50);
}
