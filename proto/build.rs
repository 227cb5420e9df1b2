fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=perfetto.proto");
    prost_build::compile_fds(protox::compile(["perfetto.proto"], ["."])?)?;
    Ok(())
}
