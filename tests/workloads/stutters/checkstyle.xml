<?xml version="1.0"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN" "configuration_1_3.dtd">
<module name="Checker">
  <module name="TreeWalker">
    <module name="AvoidStarImport"/>
    <module name="UnusedImports"/>
    <module name="RedundantModifier"/>
    <module name="NeedBraces"/>
    <module name="EqualsHashCode"/>
    <module name="MissingSwitchDefault"/>
    <module name="FallThrough"/>
    <module name="StringLiteralEquality"/>
    <module name="EmptyCatchBlock"/>
    <module name="MemberName"/>
    <module name="MethodName"/>
    <module name="LocalVariableName"/>
  </module>
</module>
