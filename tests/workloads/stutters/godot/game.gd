# A game that plants the hitches named in STUTTERS; see ../plant.sh.
extends SceneTree

var plan: PoolStringArray = OS.get_environment("STUTTERS").split(",")
var slot: int = 0
var picture := PoolByteArray()
var pixels := PoolByteArray()
var tile := ColorRect.new()


func _initialize() -> void:
	Engine.target_fps = 60
	tile.rect_size = Vector2(32, 32)
	root.add_child(tile)
	var noise: Image = OpenSimplexNoise.new().get_image(128, 128)
	noise.convert(Image.FORMAT_RGBA8)
	noise.resize(1600, 1600)
	picture = noise.save_png_to_buffer()
	pixels = noise.get_data()


func _idle(_delta: float) -> bool:
	tile.rect_position.x = Engine.get_idle_frames() % 200
	var now: int = OS.get_system_time_msecs() / int(plan[0])
	var hitch: String = "plant_" + plan[2 + now % (plan.size() - 2)].replace("-", "_")
	if now != slot and has_method(hitch):
		call(hitch)
	slot = now
	return false


func plant_script() -> void:
	var end: int = OS.get_ticks_msec() + int(plan[1])
	while OS.get_ticks_msec() < end:
		for step in 1000:
			tile.rect_rotation = sin(step)


func plant_image() -> void:
	Image.new().load_png_from_buffer(picture)


func plant_shader() -> void:
	var code: String = "shader_type canvas_item; void fragment() { vec4 c = UV.xyxy;"
	for step in 10:
		code += "c = sin(c * %d.%d) + c.yzwx;" % [OS.get_ticks_msec(), step]
	var material := ShaderMaterial.new()
	material.shader = Shader.new()
	material.shader.code = code + "COLOR = c; }"
	tile.material = material


func save(_argument: Object) -> void:
	pixels.compress(File.COMPRESSION_DEFLATE)


func plant_save() -> void:
	var saver := Thread.new()
	saver.start(self, "save", null)
	saver.wait_to_finish()


func plant_child() -> void:
	OS.execute("md5sum", [OS.get_executable_path()])


func plant_sleep() -> void:
	OS.delay_msec(int(plan[1]))


func plant_font() -> void:
	var face := DynamicFontData.new()
	face.font_path = "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf"
	var font := DynamicFont.new()
	font.font_data = face
	for letter in range(33, 2500):
		font.get_char_size(letter)


func plant_regex() -> void:
	var pattern := RegEx.new()
	pattern.compile("^(a|aa)+$")
	var end: int = OS.get_ticks_msec() + int(plan[1])
	while OS.get_ticks_msec() < end:
		pattern.search("a".repeat(22) + "b")


func plant_readback() -> void:
	var end: int = OS.get_ticks_msec() + int(plan[1])
	while OS.get_ticks_msec() < end:
		root.get_texture().get_data()
